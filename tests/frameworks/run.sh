#!/usr/bin/env bash
# Tries leakfinder on programs that are built on published crates, each with a misuse and clean.
#   tests/frameworks/run.sh [PATTERN]
# It fails if under 90% of the runs have the right verdict and line, or if a clean run is called a leak.
# It also checks the shapes that are read on candle 0.9.
# It needs micromamba, curl and g++, and downloads about 1 GB. The reports stay in target/frameworks/reports.
set -euo pipefail
cd "$(dirname "$0")"
pattern=${1-}
work=$(realpath --canonicalize-missing ../../target/frameworks)
export CARGO_TARGET_DIR=$work MODELS=$work/models
export ORT_DYLIB_PATH=$work/onnxruntime/lib/libonnxruntime.so LIBTORCH=$work/libtorch
mkdir -p "$work/reports"

# install PREFIX PACKAGE
install() {
  [ -d "$1/lib" ] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge "$2"
}

# download MODEL FILE...
download() {
  local file
  for file in "${@:2}"; do
    [ -e "$MODELS/$1/$file" ] || curl --fail --silent --show-error --location --remove-on-error \
      --create-dirs --output "$MODELS/$1/$file" "https://huggingface.co/$1/resolve/main/$file"
  done
}

install "$work/onnxruntime" 'onnxruntime-cpp=*=*cpu'
install "$LIBTORCH" 'libtorch=2.13.0=cpu*'
download google-t5/t5-small config.json tokenizer.json model.safetensors
download HuggingFaceTB/SmolLM2-135M tokenizer.json
download openai/whisper-tiny config.json preprocessor_config.json tokenizer.json model.safetensors
download sentence-transformers/all-MiniLM-L6-v2 config.json tokenizer.json model.safetensors
download timm/resnet18.a1_in1k model.safetensors
download Xenova/all-MiniLM-L6-v2 onnx/model.onnx

runs=0 right=0 false_alarms=0

# try_once PROGRAM [ARGUMENT...]
try_once() {
  local name="${*##*/}" result
  local report=$work/reports/${name// /}.txt
  runs=$((runs + 1))
  if "$@" >"$report" 2>&1; then
    right=$((right + 1)) result=right
  else
    result="WRONG: $(tail --lines=1 "$report")"
  fi
  if [[ $name == *--fixed ]] && grep --quiet '^leak:' "$report"; then
    false_alarms=$((false_alarms + 1))
  fi
  printf '%-32s %s\n' "$name" "$result"
}

# try FOLDER PROFILE PROGRAM [ARGUMENT...]
try() {
  [[ $3 =~ $pattern ]] || return 0
  (cd "$1" && cargo build --quiet --locked --profile "$2")
  local program=$work/${2/dev/debug}/$3
  try_once "$program" "${@:4}"
  try_once "$program" "${@:4}" --fixed
}

for program in tokenize count_tokens translate transcribe classify lora embed_server; do
  try candle release $program
done
try candle-0.9 release lbfgs
try burn dev burn_train
try burn dev burn_validate
try ort dev ort_embed
try ort dev ort_embed --no-arena
LD_LIBRARY_PATH=$LIBTORCH/lib try tch dev tch_train
LD_LIBRARY_PATH=$LIBTORCH/lib try tch dev tch_classify
echo "$right of $runs runs are right; $false_alarms clean runs were called a leak"

if [[ shapes =~ $pattern ]]; then
  (cd candle-0.9 && cargo run --quiet --locked --bin shapes && cargo run --quiet --locked --bin shapes --release)
fi
((runs > 0 && right * 10 >= runs * 9 && false_alarms == 0))
