// Guards shows that the simulation can fail. It removes each safety guard of the
// controllers in turn, in a build overlay, and runs seeds until a rule breaks.
//
// Run it in the folder of the test module, as make guards does.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// batch is how many seeds one run of the simulation tries.
const batch = 20

var violation = regexp.MustCompile(`seed (\d+) breaks a rule: ([^:]*)`)

func main() {
	seeds := flag.Int("seeds", 5000, "the most seeds to try for one guard")
	only := flag.String("only", "", "try only the guards whose names contain this")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*seeds, *only); err != nil {
		log.Fatal(err)
	}
}

func run(seeds int, only string) error {
	root, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	guards, sources, err := edit(root)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(guards, func(g guard) bool { return !strings.Contains(string(g), only) })
	if len(chosen) == 0 {
		return fmt.Errorf("no guard's name contains %q; guards are comments that start with %q", only, marker)
	}
	dir, err := os.MkdirTemp("", "guards")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary, err := build(dir, root, sources)
	if err != nil {
		return err
	}
	errs := make([]error, len(chosen))
	cores := make(chan struct{}, runtime.GOMAXPROCS(0)) // A simulation uses one.
	var trials sync.WaitGroup
	for i, g := range chosen {
		cores <- struct{}{}
		trials.Go(func() {
			defer func() { <-cores }()
			result, err := g.try(binary, seeds)
			if err != nil {
				result, errs[i] = "NOT SEEN", fmt.Errorf("%s: %w", g, err)
			}
			fmt.Printf("%-62s %s\n", g, result)
		})
	}
	trials.Wait()
	return errors.Join(errs...)
}

// build compiles the simulation against the edited sources.
func build(dir, root string, sources map[string]string) (binary string, err error) {
	replace := map[string]string{}
	for file, source := range sources {
		edited := filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		if err := os.WriteFile(edited, []byte(source), 0o600); err != nil {
			return "", err
		}
		replace[filepath.Join(root, file)] = edited
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "simulation.test")
	data, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err == nil {
		err = os.WriteFile(overlay, data, 0o600)
	}
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, "./simulation").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the simulation with its guards switchable: %w\n%s", err, out)
	}
	return binary, nil
}

// try returns a seed that fails without the guard and passes with it, and the rule that breaks.
func (g guard) try(binary string, seeds int) (string, error) {
	for first := 1; first <= seeds; first += batch {
		out, err := simulate(binary, string(g), fmt.Sprint(first), batch)
		if err == nil {
			continue
		}
		found := violation.FindSubmatch(out)
		if found == nil {
			return "", fmt.Errorf("the simulation ended without naming a rule: %w\n%.2000s", err, out)
		}
		if out, err := simulate(binary, "", string(found[1]), 1); err != nil {
			return "", fmt.Errorf("seed %s fails with every guard in place: %w\n%s", found[1], err, out)
		}
		return fmt.Sprintf("seed %4s: %s", found[1], found[2]), nil
	}
	return "", fmt.Errorf("%d seeds pass without it", seeds)
}

func simulate(binary, removed, first string, seeds int) ([]byte, error) {
	cmd := exec.Command(binary, "-test.timeout=2m", "-test.failfast", "-first", first, "-seeds", fmt.Sprint(seeds))
	cmd.Env = append(os.Environ(), "REMOVED_GUARD="+removed)
	return cmd.CombinedOutput()
}
