from thalweg._cli import main

main()
