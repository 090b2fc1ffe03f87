with_tests=false
