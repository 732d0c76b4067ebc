from fieldcount.cli import main

main()
