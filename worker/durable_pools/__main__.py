from durable_pools.cli import main

main()
