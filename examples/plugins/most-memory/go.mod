module most-memory

go 1.19
