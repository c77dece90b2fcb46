from driftbisect.cli import main

main()
