package providertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// powerFlaw stands in for a method of the fake's Power.
type powerFlaw func(context.Context, *fake.Cloud, cp.StopInstanceRequest) error

func rightCheck(ctx context.Context, cloud *fake.Cloud, req cp.StopInstanceRequest) error {
	return cloud.Capabilities().Power.CheckStop(ctx, req)
}

func rightStop(ctx context.Context, cloud *fake.Cloud, req cp.StopInstanceRequest) error {
	return cloud.Capabilities().Power.StopInstance(ctx, req)
}

type flawedPower struct {
	*fake.Cloud
	check, stop powerFlaw
}

func (f flawedPower) Capabilities() cp.Capabilities {
	return cp.Capabilities{Instances: f.Cloud.Capabilities().Instances, Power: f}
}

func (f flawedPower) CheckStop(ctx context.Context, req cp.StopInstanceRequest) error {
	return f.check(ctx, f.Cloud, req)
}

func (f flawedPower) StopInstance(ctx context.Context, req cp.StopInstanceRequest) error {
	return f.stop(ctx, f.Cloud, req)
}

func TestEachFlawOfPowerIsFound(t *testing.T) {
	becomes := func(state fake.State) powerFlaw {
		return func(_ context.Context, cloud *fake.Cloud, req cp.StopInstanceRequest) error {
			cloud.SetState(req.Node.Name, state)
			return nil
		}
	}
	agrees := func(context.Context, *fake.Cloud, cp.StopInstanceRequest) error { return nil }
	once := func(ctx context.Context, cloud *fake.Cloud, req cp.StopInstanceRequest) error {
		if cloud.Instance(req.Node.Name).State == fake.Stopped {
			return errors.New("not running")
		}
		return rightStop(ctx, cloud, req)
	}
	for remedy, flaw := range map[string]flawedPower{
		"change nothing in CheckStop":  {check: rightStop, stop: rightStop},
		"return ErrInvalid":            {check: agrees, stop: rightStop},
		"allows a stop although":       {check: agrees, stop: rightStop},
		"is Present":                   {check: rightCheck, stop: agrees},
		"is Gone":                      {check: rightCheck, stop: becomes(fake.Terminated)},
		"MayResume true":               {check: rightCheck, stop: becomes(fake.Suspended)},
		"a name can pass":              {check: rightCheck, stop: becomes(fake.Stopped)},
		"fails for a machine that is ": {check: rightCheck, stop: once},
	} {
		t.Run(remedy, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				flaw.Cloud = fake.NewCloud(fake.CloudOptions{})
				if err := providertest.Check(t.Context(), flaw, harnessFor(flaw.Cloud)); !strings.Contains(fmt.Sprint(err), remedy) {
					t.Errorf("the breaches do not say %q: %v", remedy, err)
				}
			})
		})
	}
}
