# Runs the parts of a check, carrying on after one that fails. Shared by test.sh and run.sh.
# shellcheck shell=bash

passed=0
failed=()

# part SECONDS NAME COMMAND...: prints the command's output under a heading.
part() {
  local start=$SECONDS status=0 outcome=ok
  printf '\n=== %s\n' "$2"
  timeout --kill-after=5 "$1" "${@:3}" 2>&1 </dev/null || status=$?
  case $status in
    0) passed=$((passed + 1)) ;;
    124) outcome="FAILED: not done in $1 s" ;;
    *) outcome="FAILED with status $status" ;;
  esac
  [ $status = 0 ] || failed+=("$2")
  echo "--- $2: $outcome ($((SECONDS - start)) s)"
}

# example_names FOLDER: the leaking examples whose sources lie directly in that folder.
example_names() {
  basename --multiple --suffix=.rs "$1"/*.rs | grep -vx does_not_fit
}

# check_example SECONDS FOLDER NAME DEVICE: it leaks on the device, and with --fixed it does not.
check_example() {
  part "$1" "$3 on $4" "$2/cuda_check" leaks "$2/$3" --device "$4"
  part "$1" "$3 --fixed on $4" "$2/cuda_check" is-clean "$2/$3" --device "$4" --fixed
}

# check_calls SECONDS FOLDER: a leak through each of the driver's calls, and what passes none of them.
check_calls() {
  for call in rounded managed pitched pinned pinned-with-flags from-pool host-pool virtual dlsym proc-address runtime; do
    part "$1" "call: $call" "$2/cuda_check" call $call
  done
  for name in streams facts graphs new-shapes managed-at-times short-contexts registered; do
    part "$1" "$name" "$2/cuda_check" $name
  done
}

# Succeeds if every part did.
summarise() {
  printf '\n%d parts passed and %d failed, in %d s\n' "$passed" "${#failed[@]}" "$SECONDS"
  [ "${#failed[@]}" = 0 ] && return
  printf 'failed: %s\n' "${failed[@]}"
  return 1
}
