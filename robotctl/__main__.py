from robotctl.cli import main

main()
