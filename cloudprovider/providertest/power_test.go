package providertest_test

import (
	"context"
	"errors"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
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

func (f flawedPower) on(cloud *fake.Cloud) cp.CloudProvider {
	f.Cloud = cloud
	return f
}

func powerFlaws() []flaw {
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
	const powersOff = "a stop powers off its machine and no other"
	return []flaw{
		{powersOff, "change nothing in CheckStop", flawedPower{check: rightStop, stop: rightStop}},
		{powersOff, "is Present", flawedPower{check: rightCheck, stop: agrees}},
		{powersOff, "is Gone", flawedPower{check: rightCheck, stop: becomes(fake.Terminated)}},
		{powersOff, "MayResume true", flawedPower{check: rightCheck, stop: becomes(fake.Suspended)}},
		{powersOff, "fails for a machine that is stopped", flawedPower{check: rightCheck, stop: once}},
		{"a machine is stopped only by its provider ID", "a name can pass",
			flawedPower{check: rightCheck, stop: becomes(fake.Stopped)}},
		{"a machine that a stop would destroy or wipe is refused", "return ErrInvalid",
			flawedPower{check: agrees, stop: rightStop}},
		{"throttling has its kind", "allows a stop although", flawedPower{check: agrees, stop: rightStop}},
	}
}
