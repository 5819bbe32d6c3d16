from matcli.cli.main import main

main()
