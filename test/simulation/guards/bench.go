package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/test/simulation/guards/trial"
)

const (
	module     = "github.com/ccmkit/ccmkit"
	simulation = "test/simulation"
	onlySeeds  = "-test.run=^TestSimulation$"
)

// These match the output of a test binary.
var (
	seedBegins = regexp.MustCompile(`=== RUN +TestSimulation/seed/(\d+)`)
	brokenRule = regexp.MustCompile(`seed (\d+) breaks a rule: ([^:]*)`)
	testBegins = regexp.MustCompile(`=== (?:RUN|CONT) +(Test\w+)`)
	failedTest = regexp.MustCompile(`--- FAIL: (Test\w+)`)
	crash      = regexp.MustCompile(`(?m)^(?:panic|fatal error): .*`)
)

// bench runs tests that are built with every guard switchable.
type bench struct {
	root, dir string
	// binaries are those built so far, by package.
	binaries map[string]string
	// needs is nil until the survey.
	needs map[guard][]need
}

// need says how often a guard's condition was true in one seed.
type need struct {
	seed  uint64
	times int
}

func newBench(root, dir string, sources map[string]string) (*bench, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	replace := map[string]string{}
	for file, source := range sources {
		edited := filepath.Join(dir, file)
		if err := os.MkdirAll(filepath.Dir(edited), 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(edited, []byte(source), 0o600); err != nil {
			return nil, err
		}
		replace[filepath.Join(root, file)] = edited
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return nil, err
	}
	return &bench{root: root, dir: dir, binaries: map[string]string{}},
		os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)
}

func (b *bench) build(pkg string) (binary string, err error) {
	if b.binaries[pkg] == "" {
		binary = filepath.Join(b.dir, pkg, "tests")
		cmd := exec.Command("go", "test", "-c", "-vet=off", "-overlay", filepath.Join(b.dir, "overlay.json"),
			"-o", binary, path.Join(module, pkg))
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build the tests of %s with the guards switchable: %w\n%s", pkg, err, out)
		}
		b.binaries[pkg] = binary
	}
	return b.binaries[pkg], nil
}

// test runs a package's tests without a guard, or with all if that is empty.
func (b *bench) test(pkg string, removed guard, args ...string) (out string, passed bool, err error) {
	binary, err := b.build(pkg)
	if err != nil {
		return "", false, err
	}
	cmd := exec.Command(binary, append(args, "-test.v")...)
	cmd.Dir = filepath.Join(b.root, pkg)
	// The simulation turns the collector off, and a controller that lacks a guard may spin.
	cmd.Env = append(os.Environ(), trial.Variable+"="+string(removed), "GOMEMLIMIT=1GiB")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return "", false, fmt.Errorf("run the tests of %s: %w", pkg, err)
	}
	return string(output), err == nil, nil
}

// seedsThatNeed returns the seeds in which a guard's condition is true, most often first.
// Its removal can change no other.
func (b *bench) seedsThatNeed(g guard) (found []uint64, _ error) {
	if b.needs == nil {
		out, _, err := b.test(simulation, "", onlySeeds, timeoutFor(*seeds), fmt.Sprint("-seeds=", *seeds))
		if err != nil {
			return nil, err
		}
		if err := os.WriteFile(filepath.Join(b.dir, "survey.log"), []byte(out), 0o600); err != nil {
			return nil, err
		}
		if cause := crash.FindString(out); cause != "" {
			return nil, fmt.Errorf("seed %s crashes with every guard in place: %s", lastMatch(seedBegins, out), cause)
		}
		for _, broken := range brokenRule.FindAllString(out, -1) {
			log.Printf("With every guard in place, %s", broken)
		}
		b.needs = needsIn(out)
	}
	for _, n := range b.needs[g] {
		found = append(found, n.seed)
	}
	return found, nil
}

func needsIn(survey string) map[guard][]need {
	needs := map[guard][]need{}
	for line := range strings.Lines(survey) {
		var n need
		var g guard
		if _, err := fmt.Sscanf(line, trial.Format, &n.seed, &n.times, &g); err == nil {
			needs[g] = append(needs[g], n)
		}
	}
	for _, list := range needs {
		slices.SortStableFunc(list, func(a, b need) int { return cmp.Compare(b.times, a.times) })
	}
	return needs
}

// trySeeds returns the first of the seeds that breaks a rule without a guard and passes
// with it. A crash does not count, since it shows only that the edit was clumsy.
func (b *bench) trySeeds(g guard, list []uint64) (_ witness, how string, _ error) {
	for len(list) > 0 {
		out, passed, err := b.simulate(g, list)
		if err != nil || passed {
			return witness{}, "", err
		}
		seed, err := strconv.ParseUint(lastMatch(seedBegins, out), 10, 64)
		if err != nil {
			return witness{}, "", fmt.Errorf("the simulation failed before its first seed:\n%s", out)
		}
		if rule := lastMatch(brokenRule, out); rule != "" {
			if sure, err := b.confirm(g, seed); err != nil || sure {
				return witness{seed: seed}, fmt.Sprintf("simulation, seed %d: %s", seed, rule), err
			}
		}
		list = list[slices.Index(list, seed)+1:]
	}
	return witness{}, "", nil
}

// confirm reports whether a seed that failed without a guard did so for lack of it. One
// that is to be recorded must not have failed by chance either.
func (b *bench) confirm(g guard, seed uint64) (bool, error) {
	_, passed, err := b.simulate("", []uint64{seed})
	if err != nil || !passed || !*record {
		return passed, err
	}
	const runs = 3
	out, _, err := b.test(simulation, g, onlySeeds, timeoutFor(runs), fmt.Sprint("-seed=", seed),
		fmt.Sprint("-test.count=", runs))
	return len(brokenRule.FindAllString(out, -1)) == runs, err
}

func (b *bench) simulate(removed guard, list []uint64) (out string, passed bool, err error) {
	args := []string{onlySeeds, timeoutFor(len(list)), "-test.failfast"}
	for _, seed := range list {
		args = append(args, fmt.Sprint("-seed=", seed))
	}
	return b.test(simulation, removed, args...)
}

// timeoutFor returns the flag that ends a run of so many seeds if it hangs.
func timeoutFor(seeds int) string {
	return fmt.Sprint("-test.timeout=", time.Minute+time.Duration(seeds)*time.Second)
}

// tryTests returns the first of a package's tests that fails without a guard, if it passes with it.
func (b *bench) tryTests(g guard, pkg, pattern string) (_ witness, how string, _ error) {
	const timeout = "-test.timeout=5m"
	out, passed, err := b.test(pkg, g, "-test.run="+pattern, "-test.failfast", timeout)
	if err != nil || passed {
		return witness{}, "", err
	}
	name := cmp.Or(lastMatch(failedTest, out), lastMatch(testBegins, out))
	if out, passed, err = b.test(pkg, "", "-test.run=^"+name+"$", timeout); err == nil && !passed {
		err = fmt.Errorf("%s of %s fails with every guard in place:\n%s", name, pkg, out)
	}
	return witness{pkg: pkg, test: name}, fmt.Sprintf("tests of %s: %s", pkg, name), err
}

// lastMatch returns the last group of the last match, or "".
func lastMatch(pattern *regexp.Regexp, text string) string {
	all := pattern.FindAllStringSubmatch(text, -1)
	if len(all) == 0 {
		return ""
	}
	return all[len(all)-1][pattern.NumSubexp()]
}
