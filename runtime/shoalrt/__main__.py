from shoalrt.cli import main

main()
