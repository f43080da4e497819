# shellcheck shell=bash
# Completion for bash. It reads the commands and their flags from --help, so it follows the binary.

_cortado_commands() { "$1" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z0-9_]*\)  .*/\1/p'; }

# As --name or --name=PLACEHOLDER.
_cortado_flags() { "$1" "$2" --help 2>/dev/null | sed -n 's/^  \(--[a-z][^ ]*\)  .*/\1/p'; }

# _cortado_values PROGRAM COMMAND FLAG: fails where a file's name is wanted.
_cortado_values() {
  case $3 in
    --precision) echo fp32 tf32 bf16 fp16 ;;
    --sigint_effect | --sighup_effect) echo stop snapshot none ;;
    # The words of a placeholder such as N|auto|none. A single capital stands for a number.
    *) _cortado_flags "$1" "$2" | sed -n "/|/s/^$3=//p" | tr '|' '\n' | grep -xE '[A-Za-z][A-Za-z0-9_]+' ;;
  esac
}

_cortado() {
  local program=${1/#\~/$HOME} current=$2 command='' flag='' known word words i
  known=$(_cortado_commands "$program")
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ -z $command && $'\n'$known$'\n' == *$'\n'"$word"$'\n'* ]] && command=$word
  done

  # Bash splits --name=value into three words.
  for i in "$COMP_CWORD" $((COMP_CWORD - 1)); do
    [[ ${COMP_WORDS[i]} == = ]] && flag=${COMP_WORDS[i - 1]}
  done

  if [[ -n $flag ]]; then
    [[ $flag =~ ^--[a-z0-9_]+$ ]] && words=$(_cortado_values "$program" "$command" "$flag") || return 0
  elif [[ -z $command ]]; then
    words="$known --help --version"
  elif [[ $current == -* ]]; then
    words="$(_cortado_flags "$program" "$command" | sed 's/=.*/=/') --help"
  else
    return 0
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
  return 0
}

complete -o default -F _cortado cortado
