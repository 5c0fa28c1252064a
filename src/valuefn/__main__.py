from valuefn.cli.app import main

main()
