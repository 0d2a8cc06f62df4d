// Command bench takes ccmkit's measurements, and rewrites the tables and the chart
// of docs/reference/performance.md. Run it with `make bench`.
//
// It measures nothing itself: it runs tests and benchmarks, and keeps the figures
// that they print in results/, one file for each measurement. So any of them can
// be taken again without the others.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Paths are relative to the top of the repository.
const (
	resultsPath = "test/bench/results"
	pagePath    = "docs/reference/performance.md"
	chartPath   = "docs/reference/performance.svg"
)

func main() {
	root := flag.String("root", "..", "the top of the repository")
	only := flag.String("only", "", "the measurements to take, with commas; empty for all, or none")
	jobs := flag.Int("jobs", 1, "how many to take at once; more than one disturbs those in real time")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if err := run(*root, *only, *jobs); err != nil {
		log.Fatal(err)
	}
}

func run(root, only string, jobs int) error {
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	binaries, err := os.MkdirTemp("", "ccmkit-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binaries) }()

	builds, errs := map[string]func() (string, error){}, make([]error, len(chosen))
	var group errgroup.Group
	group.SetLimit(max(jobs, 1))
	for i, m := range chosen {
		if builds[m.dir] == nil {
			builds[m.dir] = sync.OnceValues(func() (string, error) { return build(root, m.dir, binaries) })
		}
		binary := builds[m.dir]
		group.Go(func() error {
			log.Printf("measuring %s", m.name)
			if err := m.take(root, binary); err != nil {
				log.Printf("%s failed, and keeps its earlier figures", m.name)
				errs[i] = fmt.Errorf("%s: %w", m.name, err)
			}
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	return errors.Join(append(errs, publish(root))...)
}

func choose(only string) (chosen []measurement, _ error) {
	switch only {
	case "":
		return measurements, nil
	case "none":
		return nil, nil
	}
	var known []string
	for _, m := range measurements {
		known = append(known, m.name)
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no measurement %q; choose among %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, measurements[i])
	}
	return chosen, nil
}

// publish writes the page and the chart, and says which rows need attention.
func publish(root string) error {
	files, faults, err := render(root)
	if err != nil {
		return err
	}
	for path, content := range files {
		if err := os.WriteFile(filepath.Join(root, path), []byte(content), 0o644); err != nil {
			return err
		}
	}
	for _, fault := range faults {
		log.Print(fault)
	}
	return nil
}
