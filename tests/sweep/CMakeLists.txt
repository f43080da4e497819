# What scripts/sweep runs. As a test, it holds the CPU to the sweep's reference on a small shape of each form.
add_executable(sweep main.cpp measure.cpp problem.cpp sampled_reference.cpp)
target_link_libraries(sweep PRIVATE test_support)
set_source_files_properties(sampled_reference.cpp PROPERTIES COMPILE_OPTIONS -O2)
add_test(NAME sweep COMMAND sweep --gpu=-1 --precision=fp32 --shapes=${CMAKE_CURRENT_SOURCE_DIR}/small_shapes.txt)
