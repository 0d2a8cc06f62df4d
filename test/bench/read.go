package main

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

// figures are keyed by the name of a test or benchmark, a space and a metric.
type figures map[string]number

// keep stores a figure. Of several with one key, better chooses.
func (f figures) keep(key, text string, better func(a, b number) number) {
	var n number
	if n.UnmarshalText([]byte(text)) != nil {
		return
	}
	if earlier, repeated := f[key]; repeated {
		n = better(earlier, n)
	}
	f[key] = n
}

func least(a, b number) number { return min(a, b) }
func most(a, b number) number  { return max(a, b) }

var attributeLine = regexp.MustCompile(`(?m)^=== ATTR +Test(\S+ \S+) (\S+)$`)

// readAttributes reads what tests passed to Attr.
func readAttributes(output string) figures {
	f := figures{}
	for _, match := range attributeLine.FindAllStringSubmatch(output, -1) {
		f.keep(match[1], match[2], least)
	}
	return f
}

var benchmarkLine = regexp.MustCompile(`(?m)^Benchmark(\S+)[ \t]+\d+[ \t]+(.+)$`)

// readBenchmarks keeps the best of repeated runs.
func readBenchmarks(output string) figures {
	f := figures{}
	for _, match := range benchmarkLine.FindAllStringSubmatch(output, -1) {
		name := strings.TrimSuffix(match[1], "-"+strconv.Itoa(runtime.GOMAXPROCS(0)))
		for pairs := strings.Fields(match[2]); len(pairs) >= 2; pairs = pairs[2:] {
			f.keep(name+" "+pairs[1], pairs[0], least)
		}
	}
	return f
}

// readAttaches and readTeardowns read what those packages' own tests log.
var (
	readAttaches  = logReader("Attaches", `at most (?<late>[\d.]+m?s) late, with (?<polls>\d+) polls in place of (?<single>\d+)`)
	readTeardowns = logReader("Teardowns",
		`teardown (?<ours>[\d.]+) times .* phase by phase (?<phases>[\d.]+); passes that do not wait (?<passes>[\d.]+)`)
)

// logReader makes a metric of each named group, and keeps its worst value.
func logReader(name, pattern string) func(string) figures {
	line := regexp.MustCompile(pattern)
	return func(output string) figures {
		f := figures{}
		for _, match := range line.FindAllStringSubmatch(output, -1) {
			for i, metric := range line.SubexpNames()[1:] {
				f.keep(fmt.Sprint(name, " ", metric), match[i+1], most)
			}
		}
		return f
	}
}
