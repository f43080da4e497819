# Chooses the compute capabilities to compile for, where the user names none.

# Those of this machine's cards that the compiler knows. `known` is in rising order.
function(cortado_visible_architectures result known)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE lines RESULT_VARIABLE status ERROR_QUIET TIMEOUT 60)
  set(cards "")
  if(status EQUAL 0)
    string(REGEX MATCHALL "[^\r\n]+" cards "${lines}")
    list(FILTER cards INCLUDE REGEX "^[0-9][0-9]?\\.[0-9]$")
    list(TRANSFORM cards REPLACE "\\." "")
  endif()

  set(chosen "")
  foreach(card ${cards})
    # A card that is newer than the compiler runs the PTX of the nearest one before it.
    set(nearest "")
    foreach(architecture ${known})
      if(architecture LESS_EQUAL card)
        set(nearest ${architecture})
      endif()
    endforeach()
    if(NOT nearest)
      message(STATUS "This CUDA Toolkit no longer compiles for the card of architecture ${card}, which is left out")
    endif()
    list(APPEND chosen ${nearest})
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()

function(cortado_choose_architectures result nvcc)
  execute_process(COMMAND ${nvcc} --list-gpu-arch OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(SORT known COMPARE NATURAL)
  cortado_visible_architectures(chosen "${known}")
  if(NOT chosen AND CORTADO_ALL_CARDS)
    # Three serve all cards: the oldest one's PTX those before Ampere, 80's machine code every 8.x, and 90's PTX those
    # after Hopper.
    list(GET known 0 oldest)
    set(chosen ${oldest} 80-real 90)
  elseif(NOT chosen)
    set(chosen 90)
  endif()
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()
