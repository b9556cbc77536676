from angiosweep.cli.app import main

main()
