package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestThePageShowsTheStoredFigures(t *testing.T) {
	const root = "../.."
	files, _, err := render(root)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if got, err := os.ReadFile(filepath.Join(root, path)); err != nil || string(got) != want {
			t.Errorf("%s is out of date (%v); run `make bench ONLY=none`", path, err)
		}
	}
}

func TestFiguresAreReadFromOutput(t *testing.T) {
	for name, tc := range map[string]struct {
		read   func(string) figures
		output string
		want   figures
	}{
		"attributes": {
			readAttributes, "=== RUN   TestJoin\n=== ATTR  TestJoin/stock p99 10.7\n=== ATTR  TestJoin/gate p99 +Inf\n",
			figures{"Join/stock p99": 10.7, "Join/gate p99": number(math.Inf(1))},
		},
		"the best run of a benchmark": {
			readBenchmarks, fmt.Sprintf("BenchmarkA/every-1s\nBenchmarkA/every-1s-%d \t 3\t 9 ns/op\t 2 calls\nBenchmarkA/every-1s \t 3\t 7 ns/op\t 4 calls\n", runtime.GOMAXPROCS(0)),
			figures{"A/every-1s ns/op": 7, "A/every-1s calls": 2},
		},
		"the worst line of a log": {
			readAttaches, "at most 900ms late, with 4 polls in place of 50\nat most 0.5s late, with 5 polls in place of 50\n",
			figures{"Attaches late": 0.9, "Attaches polls": 5, "Attaches single": 50},
		},
	} {
		if got := tc.read(tc.output); !maps.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestStoredFiguresComeBack(t *testing.T) {
	root, want := t.TempDir(), figures{"stalled": number(math.Inf(1)), "tiny": 0.000125, "none": 0}
	if err := os.MkdirAll(filepath.Join(root, resultsPath), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := newResult(time.Now(), want).save(root, "joins"); err != nil {
		t.Fatal(err)
	}
	if got, err := load(root, "joins"); err != nil || !maps.Equal(got.Figures, want) {
		t.Errorf("got %v and the error %v, want %v", got.Figures, err, want)
	}
}

func TestATableOwnsUpToMissesAndGaps(t *testing.T) {
	text, faults := table{rows: []row{
		alone("met", fixed(1234.4), seconds).atMost(2000),
		alone("over", fixed(0.01234), seconds).atMost(0.01),
		alone("absent", figure("absent"), seconds),
	}}.render(nil)
	for _, want := range []string{"| met | 1,234 s | 2,000 s |", "| over | 12.3 ms | 10 ms, **missed** |", "| absent | not measured |  |"} {
		if !strings.Contains(text, want) {
			t.Errorf("the table lacks %q:\n%s", want, text)
		}
	}
	if len(faults) != 2 {
		t.Errorf("got the faults %q, want two", faults)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	if _, err := choose("joins,typo"); err == nil || !strings.Contains(err.Error(), "heap") {
		t.Errorf("an unknown measurement: got %v, want an error that lists the known ones", err)
	}
	if _, err := replaceBlock("<!-- bench: a -->\nprose\n<!-- bench: b -->\n<!-- end -->", "a", ""); err == nil {
		t.Error("a block with no end swallowed the prose after it")
	}
}
