#!/usr/bin/env bash
# Runs each Fuzz target of the library for the given time, such as 10s.
#
# go test -fuzz would compile Kubernetes and both cloud SDKs again, for coverage
# that says nothing of our parsers. So this instruments our own packages alone.
set -euo pipefail
cd "$(dirname "$0")/.."

fuzztime=${1:-10s}
module=$(go list -m)
cache=$(go env GOCACHE)/fuzz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for dir in $(git grep --untracked -l '^func Fuzz' -- '*_test.go' ':!test' | xargs -n1 dirname | sort -u); do
	go test -c -vet=off -gcflags="$module/...=-d=libfuzzer" -o "$work/fuzz.test" "./$dir"
	for target in $("$work/fuzz.test" -test.list='^Fuzz'); do
		echo "== $dir $target"
		(cd "$dir" && "$work/fuzz.test" -test.run='^$' -test.fuzz="^$target\$" \
			-test.fuzztime="$fuzztime" -test.fuzzcachedir="$cache/$module/$dir")
	done
done
