package providertest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
)

func wantInReport(t *testing.T, report string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q:\n%s", want, report)
		}
	}
}

func bare(h *providertest.Harness) {
	*h = providertest.Harness{Launch: h.Launch, Terminate: h.Terminate, Report: h.Report}
}

func TestTheReportNamesWhatEachSkippedCheckNeeds(t *testing.T) {
	report, err := check(t, sound{}, bare)
	if err != nil {
		t.Error(err)
	}
	wantInReport(t, report,
		"ok    a running machine is present\n",
		"skip  a stopped machine is not gone: set Harness.Stop\n",
		"skip  a start shows in time: set Harness.Stop and Harness.Start\n",
		"skip  a stopping machine may still write: set Harness.BeginStop",
		"skip  a suspended machine may resume: set Harness.Suspend",
		"skip  a device holds one disk: set Harness.CreateDisk and Harness.DeleteDisk\n",
		"skip  a machine that a stop would destroy or wipe is refused: set Harness.LaunchEphemeral\n",
		"skip  a half-built load balancer can be deleted: set Harness.HalfBuildLoadBalancer\n",
		"skip  a shared mark wins: set Harness.CreateResource and Harness.RemoveResource\n",
		"skip  a call returns when its context ends: set Harness.Hang\n",
		"skip  a refused call is not repeated: set Harness.Refuse\n",
		"skip  "+cacheAllowed+": set Harness.Refuse or Harness.CountRequests\n",
		"set Harness.CountLoadBalancerParts", "give both in Harness.ClusterCIDRs",
		"23 passed, 0 failed, 0 warned, 29 skipped.\n",
	)
	if strings.Contains(report, "ccm.Options") {
		t.Errorf("a ccmkit provider got advice for an upstream one:\n%s", report)
	}
}

func TestTheReportNamesWhatTheProviderOrTheCloudLacks(t *testing.T) {
	report, err := check(t, flawedResources{}, func(h *providertest.Harness) {
		h.CreateResource = func(context.Context, providertest.ResourceSpec) (cp.ResourceRef, error) {
			return cp.ResourceRef{}, errors.ErrUnsupported
		}
	})
	if err != nil {
		t.Error(err)
	}
	wantInReport(t, report, "skip  11 checks of Routes: the provider lacks that capability\n",
		"skip  a shared mark wins: have the harness make resources of the role Network\n",
		"0 passed, 0 failed, 0 warned, 52 skipped.\n")
}

func TestTheCloudsWordsCannotDriveTheTerminal(t *testing.T) {
	report, _ := check(t, flawed{deleted: func(error) error { return errors.New("\x1b[2J") }}, bare)
	wantInReport(t, report, `failed: \x1b[2J`)
}

func TestTheReportGoesToStandardErrorByDefault(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	_, checkErr := check(t, sound{}, bare, func(h *providertest.Harness) { h.Report = nil })
	report, err := os.ReadFile(file.Name())
	if err := errors.Join(checkErr, err, file.Close()); err != nil {
		t.Fatal(err)
	}
	wantInReport(t, string(report), "ok    a running machine is present\n")
}
