package main

import (
	"slices"
	"strings"
	"testing"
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
		`if err := g(); removedGuard != "one" && (err != nil || b) {`,
		`case removedGuard != "three" && (a):`,
		`if removedGuard != "four" { x = g() }`,
	} {
		if !strings.Contains(edited, want) {
			t.Errorf("the edited source lacks %s:\n%s", want, edited)
		}
	}
}
