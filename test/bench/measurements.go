package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// measurement is one run of a package's tests or benchmarks.
type measurement struct {
	name string
	// dir is the package, and args are flags of its test binary.
	dir  string
	args []string
	read func(output string) figures
}

var measurements = []measurement{
	onModel("joins", "Join|JoinWhileACallHangs|Repair"),
	onModel("hopeless", "JoinBesideHopelessNodes"),
	onModel("bulk", "ColdStart|ThrottledColdStart|OtherThrottles"),
	onModel("nodes", "Initialize|ScaleUp|MassDeletion"),
	onModel("idle", "IdleHour|StoppedNodes"),
	onModel("safety", "HandOver|ForeignRoutes|LiveNodes|OneDeletion"),
	onModel("join-cpu", "CostOfAJoin"),
	onModel("drift-cpu", "CostOfADriftPass"),
	onModel("start-cpu", "CostOfAColdStart"),
	// Each has a process of its own, since Go keeps some of the heap of an earlier run.
	onModel("heap", "Heap//^ccmkit$"),
	onModel("stock-heap", "Heap//^stock$"),
	onModel("watch-heap", "Heap//^stock-watch$"),
	onModel("churn", "HeapUnderChurn"),
	onModel("balancers", "NewServiceAfterARestart|DeletedServiceAfterARestart|NewServiceBesideFailingOnes|BalancersGetANewNode|"+
		"BalancersFollowAnAddress|UpdateFailsWhileGetSaysAbsent|HalfBuiltBalancer|OverlapOnOneService|IdleDayOfBalancers"),
	onModel("balancer-cost", "CostOfBalancers"),
	{"attach", "volumes", []string{"-test.run=^TestFiveHundredAttachesShareTheirPolls$"}, readAttaches},
	{"teardown", "teardown", []string{"-test.run=^TestRunStaysNearTheCriticalPath$"}, readTeardowns},
	benchmark("plan", "teardown", "Plan", "-test.benchtime=3x", "-test.count=20", "-test.cpu=1"),
	benchmark("clouds", "test/clouds", "Join|Loss"),
	benchmark("health", "test/health", "Lateness"),
	benchmark("failover", "test/failover", "Failover/^(aws-stopped|aws-terminated|gce-deleted)"),
	benchmark("hung", "test/failover", "Failover/^aws-hung"),
	benchmark("statefulset", "test/failover", "Failover/^statefulset"),
	benchmark("not-found", "test/failover", "Failover/^gce-not-found"),
	benchmark("blocker", "test/failover", "BlockerEvent"),
	benchmark("real-server", "test/bench/realserver", "ScaleUp"),
}

// onModel uses one thread, since idle ones spin and would count as CPU time.
func onModel(name, tests string) measurement {
	return measurement{
		name,
		"test/model",
		[]string{"-full", "-test.cpu=1", "-test.run=" + anchored("Test", tests)},
		readAttributes,
	}
}

func benchmark(name, dir, pattern string, args ...string) measurement {
	flags := []string{"-test.run=^$", "-test.bench=" + anchored("Benchmark", pattern), "-test.benchtime=1x"}
	return measurement{name, dir, append(flags, args...), readBenchmarks}
}

// anchored makes the first level of a pattern match whole names.
func anchored(prefix, pattern string) string {
	top, below, nested := strings.Cut(pattern, "/")
	if pattern = "^" + prefix + "(" + top + ")$"; nested {
		pattern += "/" + below
	}
	return pattern
}

// build compiles a package's tests into the folder binaries.
func build(root, dir, binaries string) (path string, _ error) {
	path = filepath.Join(binaries, strings.ReplaceAll(dir, "/", "-"))
	_, err := output(filepath.Join(root, dir), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", path)
	return path, err
}

// take runs the package's test binary, and stores its figures.
func (m measurement) take(root string, binary func() (string, error)) error {
	path, err := binary()
	if err != nil {
		return err
	}
	began := time.Now()
	out, err := output(filepath.Join(root, m.dir), path, append([]string{"-test.v", "-test.timeout=1h"}, m.args...)...)
	if err != nil {
		return err
	}
	found := m.read(out)
	if len(found) == 0 {
		return fmt.Errorf("its output has no figures:\n%s", out)
	}
	return newResult(began, found).save(root, m.name)
}

func output(dir, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return string(out), nil
}
