// Guards shows that the tests can fail. It removes each safety guard of the controllers
// in turn, by a switch in a build overlay, and looks for a seed of the simulation that then breaks a
// rule. Failing that, it looks for a test of the guard's own package.
//
// Run it in the folder of the test module, as make guards does.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

var (
	seeds  = flag.Int("seeds", 400, "how many seeds to run with every guard in place, to learn which need which")
	only   = flag.String("only", "", "try only the guards whose names match this regular expression")
	tests  = flag.Bool("tests", true, "fall back to the tests of a guard's own package")
	again  = flag.Bool("again", false, "search the seeds again for guards that only a package's test noticed last time")
	record = flag.Bool("record", false, "write what noticed each guard to "+recordFile)
	work   = flag.String("work", "", "keep the test binaries and the survey's log in this folder")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	root, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	packages, sources, err := edit(root)
	if err != nil {
		return err
	}
	chosen, err := choose(slices.Sorted(maps.Keys(packages)))
	if err != nil {
		return err
	}
	recorded, err := readRecord(recordFile)
	if err != nil {
		return err
	}
	dir := *work
	if dir == "" {
		if dir, err = os.MkdirTemp("", "guards"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
	}
	b, err := newBench(root, dir, sources)
	if err != nil {
		return err
	}

	var bySeed, byTest int
	var errs []error
	for _, g := range chosen {
		w, how, err := b.notice(g, packages[g], recorded[g])
		if err != nil {
			return err
		}
		fmt.Printf("%s\n    %s\n", g, how)
		switch recorded[g] = w; {
		case w.seed != 0:
			bySeed++
		case w.test != "":
			byTest++
		default:
			errs = append(errs, fmt.Errorf("nothing notices the removal of the guard %q", g))
		}
	}
	fmt.Printf("Of %d guards, the simulation notices %d, and a package's tests %d more.\n",
		len(chosen), bySeed, byTest)
	if *record {
		maps.DeleteFunc(recorded, func(g guard, w witness) bool { return packages[g] == nil || w == witness{} })
		errs = append(errs, writeRecord(recordFile, recorded))
	}
	return errors.Join(errs...)
}

func choose(all []guard) ([]guard, error) {
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	chosen := slices.DeleteFunc(all, func(g guard) bool { return !pattern.MatchString(string(g)) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no guard's name matches %q; guards are comments that start with %q", *only, marker)
	}
	return chosen, nil
}

// notice returns what fails without a guard and passes with it, and an account of that.
// The witness is zero if nothing does. What noticed the guard last time is tried first.
func (b *bench) notice(g guard, packages []string, last witness) (w witness, how string, err error) {
	switch {
	case last.seed != 0:
		w, how, err = b.trySeeds(g, []uint64{last.seed})
	case last.test != "" && *tests && !*again && slices.Contains(packages, last.pkg):
		w, how, err = b.tryTests(g, last.pkg, "^"+last.test+"$")
	}
	if err != nil || w != (witness{}) {
		return w, how, err
	}

	needing, err := b.seedsThatNeed(g)
	if err != nil {
		return w, "", err
	}
	if w, how, err = b.trySeeds(g, needing); err != nil || w != (witness{}) {
		return w, how, err
	}
	why := fmt.Sprintf(" (%d of %d seeds meet it, and none breaks a rule without it)", len(needing), *seeds)
	if len(needing) == 0 {
		why = fmt.Sprintf(" (its condition was true in none of %d seeds)", *seeds)
	}
	if *tests {
		for _, pkg := range packages {
			if w, how, err = b.tryTests(g, pkg, "^Test"); err != nil || w != (witness{}) {
				return w, how + why, err
			}
		}
	}
	return w, "NOT NOTICED" + why, nil
}
