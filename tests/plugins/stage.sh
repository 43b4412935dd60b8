#!/bin/sh
# A stage in another language: stage.sh OUT PARENT FLAGS...
out=$1 parent=$2 steps=3 pause=0 gain=1
shift 2
: >"$out/flags"
for flag in "$@"; do
  printf '%s\n' "$flag" >>"$out/flags"
  case $flag in
  --gain=*) gain=${flag#*=} ;;
  --steps=*) steps=${flag#*=} ;;
  --pause=*) pause=${flag#*=} ;;
  --trace=*) trace=${flag#*=} ;;
  esac
done
[ "$parent" = none ] || cp "$parent/flags" "$out/parent-flags"
if [ -n "$trace" ]; then
  sleep 600 &
  echo "$parent $!" >>"$trace"
fi
echo "starting" >&2
for step in $(seq "$steps"); do
  echo "not a report"
  echo "{\"score\": $((gain * step)), \"note\": \"text\"}"
  sleep "$pause"
done
