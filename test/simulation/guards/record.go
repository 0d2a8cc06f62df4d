package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// recordFile says what noticed each guard last time. That is only where a search
// begins, so an entry that is out of date costs time and proves nothing.
const recordFile = "simulation/guards/noticed.txt"

const (
	recordHeader = "# Written by: go run -C test ./simulation/guards -record\n"
	seedLine     = "%q seed %d\n"
	testLine     = "%q test %s %s\n"
)

// witness is what fails without a guard: a seed of the simulation, or else a package's test.
type witness struct {
	seed      uint64
	pkg, test string
}

func readRecord(file string) (map[guard]witness, error) {
	data, err := os.ReadFile(file)
	recorded := map[guard]witness{}
	for line := range strings.Lines(string(data)) {
		var g guard
		var w witness
		if _, err := fmt.Sscanf(line, seedLine, &g, &w.seed); err == nil {
			recorded[g] = w
		} else if _, err := fmt.Sscanf(line, testLine, &g, &w.pkg, &w.test); err == nil {
			recorded[g] = w
		}
	}
	return recorded, err
}

func writeRecord(file string, recorded map[guard]witness) error {
	data := []byte(recordHeader)
	for _, g := range slices.Sorted(maps.Keys(recorded)) {
		if w := recorded[g]; w.seed != 0 {
			data = fmt.Appendf(data, seedLine, g, w.seed)
		} else {
			data = fmt.Appendf(data, testLine, g, w.pkg, w.test)
		}
	}
	return os.WriteFile(file, data, 0o600)
}
