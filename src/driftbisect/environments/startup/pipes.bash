# Records the exit codes that a pipe drops, as in `python train.py | diff - expected | tee log`.
# Each bash of the job loads this through BASH_ENV. Unlike pipefail, it changes no exit code.

if [ -n "${DRIFTBISECT_AS_SH-}" ]; then
  unset DRIFTBISECT_AS_SH
  shopt -s xpg_echo
elif [ -r "${DRIFTBISECT_BASH_ENV-}" ]; then
  . "$DRIFTBISECT_BASH_ENV"
fi

# Runs before each command. It gets the text of that, and the exit codes of the last pipeline.
_driftbisect_step() {
  local command=$1 codes=${2//[!0-9]/ } stages=$3 recent
  # The codes stay the same while the stages of the next pipeline start.
  if ((stages > 1)) && [[ $codes != "$_driftbisect_codes" || $stages -le ${#_driftbisect_recent[@]} ]]; then
    if [[ $codes == *[1-9]*" 0" && ! -o pipefail ]]; then
      printf -v recent '%s\037' ${_driftbisect_recent[@]+"${_driftbisect_recent[@]}"}
      printf 'pipe\0,%s\0,%s\0,%s\0,%s\0\n' "${BASH_SOURCE[1]-}" "$BASH_SUBSHELL" "$codes" "$recent" \
        >>"$DRIFTBISECT_EVENTS" || :
    fi
    _driftbisect_recent=()
  elif ((${#_driftbisect_recent[@]} > 32)); then
    _driftbisect_recent=("${_driftbisect_recent[@]: -16}")
  fi
  _driftbisect_codes=$codes
  _driftbisect_recent+=("$command")
  # A subshell inherits no EXIT trap. With one command it needs none, and may become that program.
  if [[ $BASHPID != "$_driftbisect_process" ]]; then
    _driftbisect_process=$BASHPID _driftbisect_needs_trap=${command##trap *}
  elif [[ $_driftbisect_needs_trap ]]; then
    _driftbisect_needs_trap=
    trap '{ :; } 2>/dev/null' EXIT
  fi
}

# A Python program that starts a shell decides for itself what a failure means.
if [ -z "${DRIFTBISECT_NESTED-}" ]; then
  _driftbisect_codes= _driftbisect_recent=() _driftbisect_process=$BASHPID _driftbisect_needs_trap=
  set -o functrace
  # The last argument keeps $_ as it was, and the redirection keeps all this out of `set -x`.
  trap '{ _driftbisect_step "$BASH_COMMAND" "${PIPESTATUS[*]-}" "${#PIPESTATUS[@]}" "$_"; } 2>/dev/null' DEBUG
  # The trap above runs before these too, and so sees the last pipeline of a script or a function.
  trap '{ :; } 2>/dev/null' EXIT
  trap '{ : "$_"; } 2>/dev/null' RETURN
fi
