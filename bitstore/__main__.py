from bitstore.cli import main

main()
