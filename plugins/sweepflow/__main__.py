from sweepflow.cli import main

main()
