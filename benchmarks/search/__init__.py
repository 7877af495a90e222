"""Early stopping and TPE, on recorded learning curves."""
