from graphdef.cli import main

main()
