from durable_operator.cli import main

main()
