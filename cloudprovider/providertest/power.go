package providertest

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func powerChecks() []check {
	return []check{
		{"a stop powers off its machine and no other", (*suite).stopPowersOff},
		{"a machine is stopped only by its provider ID", (*suite).stopNeedsProviderID},
		{"a machine that a stop would destroy or wipe is refused", (*suite).ephemeralIsRefused},
	}
}

func (s *suite) checkStop(ctx context.Context, node *v1.Node) error {
	return s.caps.Power.CheckStop(ctx, cloudprovider.StopInstanceRequest{Node: node.DeepCopy()})
}

func (s *suite) stopInstance(ctx context.Context, node *v1.Node) error {
	return s.caps.Power.StopInstance(ctx, cloudprovider.StopInstanceRequest{Node: node.DeepCopy()})
}

// powerOff stops a machine, and returns once it may be fenced.
func (s *suite) powerOff(ctx context.Context, m *machine) error {
	if err := s.stopInstance(ctx, m.Node); err != nil {
		return fmt.Errorf("StopInstance failed for %s: %w", m.Name, err)
	}
	return s.eventually(ctx, func() error {
		status, err := s.lookupInstance(ctx, m.Node)
		if err == nil && (status.State != cloudprovider.InstanceStopped || status.MayResume) {
			return fmt.Errorf("after StopInstance, %s is %v with MayResume %t; "+
				"power it off, and neither suspend nor terminate it",
				m.Name, status.State, status.MayResume)
		}
		return err
	})
}

// stillRuns stops a later machine first, which gives a wrong stop the time to show.
func (s *suite) stillRuns(ctx context.Context, m *machine, remedy string) error {
	later, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if err := s.powerOff(ctx, later); err != nil {
		return err
	}
	return s.awaitState(ctx, m.Node, cloudprovider.InstancePresent, remedy)
}

func (s *suite) stopPowersOff(ctx context.Context) error {
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if err := s.checkStop(ctx, m.Node); err != nil {
		return fmt.Errorf("CheckStop refuses %s: %w; allow the machines that the harness launches", m.Name, err)
	}
	if err := s.stillRuns(ctx, m, "change nothing in CheckStop, and stop only the machine that was named"); err != nil {
		return err
	}
	if err := s.powerOff(ctx, m); err != nil {
		return err
	}
	if err := s.stopInstance(ctx, m.Node); err != nil {
		return fmt.Errorf("StopInstance fails for a machine that is stopped: %w; report success", err)
	}
	return nil
}

func (s *suite) stopNeedsProviderID(ctx context.Context) error {
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	namesake, _ := strangers()
	namesake.Name = m.Name
	for _, node := range []*v1.Node{m.unregistered(), namesake} {
		if s.checkStop(ctx, node) == nil || s.stopInstance(ctx, node) == nil {
			return fmt.Errorf("a Node with the provider ID %q may be stopped; "+
				"return an error, since a name can pass to another machine",
				node.Spec.ProviderID)
		}
	}
	return s.stillRuns(ctx, m, "never stop a machine by its name")
}

func (s *suite) ephemeralIsRefused(ctx context.Context) error {
	if s.LaunchEphemeral == nil {
		return skipped("set Harness.LaunchEphemeral")
	}
	node, err := s.LaunchEphemeral(ctx)
	if err != nil {
		return fmt.Errorf("the harness's LaunchEphemeral failed: %w", err)
	}
	if node == nil {
		return errors.New("the harness's LaunchEphemeral returned no Node; " +
			"return the Node that the machine would register")
	}
	m := &machine{Node: node.DeepCopy()}
	s.cleanup(func(ctx context.Context) error { return s.terminate(ctx, m) })
	if err := s.awaitState(ctx, m.Node, cloudprovider.InstancePresent, findByProviderID); err != nil {
		return err
	}
	switch err := s.checkStop(ctx, m.Node); {
	case err == nil:
		return fmt.Errorf("CheckStop allows %s; return ErrInvalid, with the reason", m.Name)
	case !s.hasKind(err, cloudprovider.ErrInvalid):
		return fmt.Errorf("CheckStop refuses %s with the wrong kind: %w; give it ErrInvalid", m.Name, err)
	}
	return nil
}

// powerProbes use a machine of their own, since one of them may stop it.
func (s *suite) powerProbes(ctx context.Context) ([]probe, error) {
	if s.caps.Power == nil {
		return nil, nil
	}
	m, err := s.launchPresent(ctx)
	if err != nil {
		return nil, err
	}
	return []probe{
		{method: "CheckStop", call: func(ctx context.Context) (string, error) {
			// A provider may have asked the cloud although the context had ended.
			return lieIf(ctx.Err() == nil, "allows a stop"), s.checkStop(ctx, m.Node)
		}},
		writeProbe("StopInstance", func(ctx context.Context) error {
			return s.stopInstance(ctx, m.Node)
		}, func() error {
			return s.awaitState(ctx, m.Node, cloudprovider.InstanceStopped, reportStopped)
		}),
	}, nil
}
