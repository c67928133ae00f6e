#!/usr/bin/env bash
# The nvcc that candle-kernels' build script sees: it skips the kernels that KERNELS leaves out.
set -eu
[ "$KERNELS" = full ] && exec "$REAL_NVCC" "$@"

previous=
for argument; do
  case $previous in
    -o) output=$argument ;;
    --output-directory) folder=$argument ;;
  esac
  previous=$argument
done

# The static library, with the quantized and mixture-of-experts kernels, is the slow part.
case " $* " in
  *" -c "*) exec gcc -xc -c /dev/null -o "$output" ;;
  *" --lib "*) rm -f "$output" && exec ar rc "$output" ;;
esac
[ "$KERNELS" = lite ] && exec "$REAL_NVCC" "$@"

case " $* " in
  *" --ptx "*) echo "// no kernels" >"$folder/$(basename "$previous" .cu).ptx" ;;
  *) printf 'nvcc: shim\n\n\nCuda compilation tools, release 13.0, V13.0.88\n' ;;
esac
