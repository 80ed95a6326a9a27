from baserate.cli.app import main

main()
