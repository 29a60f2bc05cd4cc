# shellcheck shell=bash
# Bash completion for shardrun. It reads the jobs, options and choices from --help.

_shardrun() {
  local program=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
  local first=1 at words
  # After a tool's --, a job's own command line starts.
  for ((at = 1; at < COMP_CWORD; at++)); do
    [ "${COMP_WORDS[at]}" = -- ] && first=$((at + 1))
  done
  local command=("${COMP_WORDS[first]}")
  [ "${command[0]}" = generate ] && command+=("${COMP_WORDS[first + 1]}")

  if [ "$COMP_CWORD" -lt $((first + ${#command[@]})) ]; then
    local heading=Tools
    [ "$COMP_CWORD" = "$first" ] && words=generate || heading=Jobs
    words+=" $("$program" --help | sed -nE "/^$heading:/,\$ s/^  ([a-z]+) .*/\\1/p")"
  elif [[ $word == -* ]]; then
    words=$("$program" "${command[@]}" --help 2>/dev/null | sed -nE 's/^ {2,6}(-h, )?(--[a-z-]+).*/\2/p')
  elif [[ $before =~ ^--[a-z-]+$ ]]; then
    words=$("$program" "${command[@]}" --help 2>/dev/null |
      sed -nE "s/^ +$before ([a-z0-9]+(\\|[a-z0-9]+)+)( .*)?\$/\\1/p" | tr '|' ' ')
  fi
  mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word")
}

complete -o default -F _shardrun shardrun
