from widemargin._cli import main

main()
