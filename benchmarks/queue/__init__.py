"""The same plans, as sleeps that write down their own times, through each system."""
