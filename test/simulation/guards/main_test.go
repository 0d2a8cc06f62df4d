package main

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/test/simulation/guards/trial"
)

func TestEveryMarkerIsAboveItsGuard(t *testing.T) {
	guards, _, err := edit("../../..")
	if err != nil || len(guards) == 0 {
		t.Errorf("got %d guards and the error %v", len(guards), err)
	}
}

func TestAMarkerSwitchesTheStatementBelowIt(t *testing.T) {
	guards, edited, err := editFile("a.go", `package a
func f() {
	// Why it matters.
	// Guard: one.
	if err := g(); err != nil || b {
	}
	switch {
	// Guard: two.
	case a, b:
	// Guard: three.
	case a:
		// Guard: four.
		x = g()
	}
}`)
	if err == nil || !strings.Contains(err.Error(), `a.go:8: put the guard "two"`) {
		t.Errorf("got the error %v, want one about the case with two conditions", err)
	}
	if want := []guard{"one", "three", "four"}; !slices.Equal(guards, want) {
		t.Errorf("got the guards %q, want %q", guards, want)
	}
	for _, want := range []string{
		`if err := g(); guardtrial.Holds("one", err != nil || b) {`,
		`case guardtrial.Holds("three", a):`,
		`if guardtrial.Holds("four", true) { x = g() }`,
	} {
		if !strings.Contains(edited, want) {
			t.Errorf("the edited source lacks %s:\n%s", want, edited)
		}
	}
}

func TestTheSeedsThatNeedAGuardMostComeFirst(t *testing.T) {
	const g = `a Node's "guard": one`
	survey := "=== RUN   TestSimulation/seed/1\n" + fmt.Sprintf(trial.Format, 1, 2, g) +
		fmt.Sprintf(trial.Format, 2, 9, "another") + fmt.Sprintf(trial.Format, 3, 5, g)
	b := bench{needs: needsIn(survey)}
	if got, err := b.seedsThatNeed(g); err != nil || !slices.Equal(got, []uint64{3, 1}) {
		t.Errorf("got the seeds %v and the error %v, want 3 and 1", got, err)
	}
}

func TestTheRecordIsReadAsItWasWritten(t *testing.T) {
	file := filepath.Join(t.TempDir(), "noticed.txt")
	want := map[guard]witness{"a Node's guard": {seed: 12}, "another": {pkg: "internal/nodes", test: "TestIt"}}
	if err := writeRecord(file, want); err != nil {
		t.Fatal(err)
	}
	if got, err := readRecord(file); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v and the error %v, want %v", got, err, want)
	}
}
