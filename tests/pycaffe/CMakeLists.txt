set(run run.py --python=${CORTADO_PYTHON} --binary=$<TARGET_FILE:cortado_tool>)
cortado_add_python_test(pycaffe_cases ${run})
cortado_add_python_test(pycaffe_cases_as_large ${run})
set_property(TEST pycaffe_cases_as_large APPEND PROPERTY ENVIRONMENT CORTADO_SMALL_NET_BYTES=1)
cortado_add_python_test(pycaffe_cases_gpu ${run} --gpu)
cortado_add_python_test(pycaffe -m pytest -q -rs . --cortado=$<TARGET_FILE:cortado_tool>)
set_property(TEST pycaffe pycaffe_cases pycaffe_cases_as_large pycaffe_cases_gpu
             APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
