from deepwarp.cli.main import main

main()
