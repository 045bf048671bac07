from survforest_cli.cli.main import main

main()
