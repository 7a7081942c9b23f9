from earlycall.cli import main

main()
