package providertest

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// The rules on which the advice rests.
const (
	ruleRunning          = "a running machine is present"
	ruleStopped          = "a stopped machine is not gone"
	ruleStopping         = "a stopping machine may still write"
	ruleSuspended        = "a suspended machine may resume"
	ruleTerminated       = "a terminated machine is gone"
	ruleExistenceShows   = "a launch and a termination show in time"
	ruleStopShows        = "a stop shows in time"
	ruleStartShows       = "a start shows in time"
	ruleStoppedNotCached = "no machine is fenced on a cached answer"
)

const (
	findByProviderID = "find a machine by its Node's provider ID"
	reportStopped    = "a machine that is powered off still exists and runs no code, so report InstanceStopped"
	reportGone       = "report InstanceGone for a machine that has ended, even while the cloud still lists it"
)

const (
	errNoStop      = skipped("set Harness.Stop")
	errNoSuchState = skipped("the harness says that the cloud has no such state")
)

func instanceChecks() []check {
	return []check{
		{ruleRunning, (*suite).runningIsPresent},
		{ruleStopped, (*suite).stoppedIsNotGone},
		{ruleStopping, func(s *suite, ctx context.Context) error {
			return s.mayRunAgain(ctx, "BeginStop", s.BeginStop, "is still stopping")
		}},
		{ruleSuspended, func(s *suite, ctx context.Context) error {
			return s.mayRunAgain(ctx, "Suspend", s.Suspend, "is suspended")
		}},
		{ruleTerminated, (*suite).terminatedIsGone},
		{"each Node gets its own status", (*suite).statusesAreSeparate},
		{ruleExistenceShows, (*suite).existenceShows},
		{ruleStopShows, (*suite).stopShows},
		{ruleStartShows, (*suite).startShows},
		{ruleStoppedNotCached, (*suite).stoppedIsNotCached},
	}
}

func (s *suite) lookupInstances(ctx context.Context, nodes ...*v1.Node) ([]cloudprovider.InstanceStatus, error) {
	return askAbout(s, "LookupInstances", nodes, func(batch []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
		return s.caps.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: batch})
	})
}

func (s *suite) lookupInstance(ctx context.Context, node *v1.Node) (cloudprovider.InstanceStatus, error) {
	statuses, err := s.lookupInstances(ctx, node)
	if err != nil {
		return cloudprovider.InstanceStatus{}, err
	}
	return statuses[0], statuses[0].Err
}

func (s *suite) hasState(ctx context.Context, node *v1.Node, want cloudprovider.InstanceState, remedy string) error {
	status, err := s.lookupInstance(ctx, node)
	if err == nil && status.State != want {
		return fmt.Errorf("LookupInstances says that %s is %v, want %v; %s", node.Name, status.State, want, remedy)
	}
	return err
}

func (s *suite) awaitState(ctx context.Context, node *v1.Node, want cloudprovider.InstanceState, remedy string) error {
	return s.eventually(ctx, func() error { return s.hasState(ctx, node, want, remedy) })
}

// launchPresent launches a machine, and waits until the provider has seen it.
func (s *suite) launchPresent(ctx context.Context) (*machine, error) {
	m, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	return m, s.awaitState(ctx, m.Node, cloudprovider.InstancePresent, findByProviderID)
}

func (s *suite) runningIsPresent(ctx context.Context) error {
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	s.seen.found(m.Node)
	return s.awaitState(ctx, m.unregistered(), cloudprovider.InstancePresent,
		"find a Node that has no provider ID by its name")
}

func (s *suite) stoppedIsNotGone(ctx context.Context) error {
	if s.Stop == nil {
		return errNoStop
	}
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if err := m.undergo(ctx, "Stop", s.Stop); err != nil {
		return err
	}
	return s.awaitState(ctx, m.Node, cloudprovider.InstanceStopped, reportStopped)
}

// mayRunAgain checks a state in which fencing would let two machines write to one disk.
func (s *suite) mayRunAgain(
	ctx context.Context, name string, act func(context.Context, *v1.Node) error, state string,
) error {
	if act == nil {
		return skipped("set Harness." + name + ", which returns errors.ErrUnsupported if the cloud has no such state")
	}
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if err := m.undergo(ctx, name, act); errors.Is(err, errors.ErrUnsupported) {
		return errNoSuchState
	} else if err != nil {
		return err
	}
	s.wantNotShutDown(ctx, m, state)
	status, err := s.lookupInstance(ctx, m.Node)
	mayResume := status.State == cloudprovider.InstanceStopped && status.MayResume
	if err != nil || status.State == cloudprovider.InstancePresent || mayResume {
		return err
	}
	remedy := "report InstancePresent, or InstanceStopped with MayResume"
	if s.origin != nil && s.origin.TrustShutdown && status.State == cloudprovider.InstanceStopped {
		remedy = "unset TrustShutdown, or set MayResume in Refine"
	}
	return fmt.Errorf("after %s, LookupInstances says that %s is %v, which lets its disks be taken away; %s",
		name, m.Name, status.State, remedy)
}

func (s *suite) terminatedIsGone(ctx context.Context) error {
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if err := s.terminate(ctx, m); err != nil {
		return err
	}
	return s.awaitState(ctx, m.Node, cloudprovider.InstanceGone, reportGone)
}

func (s *suite) statusesAreSeparate(ctx context.Context) error {
	machines, err := s.launchMany(ctx, 2)
	if err != nil {
		return err
	}
	running, ended := machines[0], machines[1]
	if err := s.terminate(ctx, ended); err != nil {
		return err
	}
	foreign, unknown := strangers()
	return s.eventually(ctx, func() error {
		got, err := s.lookupInstances(ctx, ended.Node, foreign, unknown, running.Node, running.Node)
		if err != nil {
			return err
		}
		if got[0].State != cloudprovider.InstanceGone || got[3].State != cloudprovider.InstancePresent ||
			got[4].State != cloudprovider.InstancePresent {
			return fmt.Errorf("a terminated machine and a running one, named twice beside two strangers, are %v, "+
				"%v and %v; answer in the request's order, and let no Node spoil another's answer",
				got[0].State, got[3].State, got[4].State)
		}
		return errors.Join(s.judgeForeign(got[1]), judgeUnknown(got[2]))
	})
}

func (s *suite) judgeForeign(status cloudprovider.InstanceStatus) error {
	// That is how an upstream provider keeps stock from deleting the Node.
	if s.origin != nil && status.State == cloudprovider.InstancePresent {
		s.note("InstanceExists says yes to another provider's Node. Select such Nodes with ccm.Options.ExcludeNodes.")
		return nil
	}
	excused := status.State == cloudprovider.InstanceGone && status.MayBeForeign && !status.Terminated
	unanswered := status.State == cloudprovider.InstanceUnknown && status.Err != nil
	if excused || unanswered || status.State == cloudprovider.InstanceForeign {
		return nil
	}
	return fmt.Errorf("another provider's Node is %v; "+
		"report InstanceForeign, or set MayBeForeign if you cannot tell, so that it is not deleted", status.State)
}

func judgeUnknown(status cloudprovider.InstanceStatus) error {
	switch {
	case status.Terminated:
		return errors.New("a machine that never existed is Terminated; set that only when the cloud shows the " +
			"instance as ended, since it waives the guards against a wrong region")
	case status.State == cloudprovider.InstancePresent || status.State == cloudprovider.InstanceStopped:
		return fmt.Errorf("a machine that never existed is %v; report InstanceGone", status.State)
	case status.State == cloudprovider.InstanceUnknown && status.Err == nil:
		return errors.New("a machine that never existed gets no answer and no error; " +
			"report InstanceGone, or say why not in Err")
	}
	return nil
}
