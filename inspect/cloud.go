package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// Providers never retry, and one throttled call should not spoil a report.
const (
	attempts   = 3
	firstPause = time.Second
)

// minNodeTimeout is the least time that a call about one Node gets.
const minNodeTimeout = 20 * time.Second

// forLookups keeps a provider that hangs on one Node from using up the time for all
// else: the attempts at that Node get about half of what is left.
func (in *inspection) forLookups(ctx context.Context) context.Context {
	deadline, limited := ctx.Deadline()
	if !limited || in.cloud.Capabilities().MaxBatch > 1 {
		return ctx
	}
	return call.With(ctx, call.Options{Timeout: max(time.Until(deadline).Truncate(time.Second)/(2*attempts), minNodeTimeout)})
}

// persist repeats try while it asks for that, a few times at most.
func persist(ctx context.Context, try func() (again bool)) {
	for attempt := 1; try() && attempt < attempts; attempt++ {
		if !timing.Sleep(ctx, firstPause<<(attempt-1)) {
			return
		}
	}
}

func mayPass(err error) bool {
	transient := err != nil && cloudprovider.KindOf(err) == nil
	return transient || errors.Is(err, cloudprovider.ErrThrottled) || errors.Is(err, cloudprovider.ErrConflict)
}

// lookUp returns an answer for each Node, in which errOf finds the place for an error.
func lookUp[Answer any](ctx context.Context, asked []*subject,
	ask func([]*v1.Node) ([]Answer, error), errOf func(*Answer) *error,
) map[*subject]Answer {
	answers, open := map[*subject]Answer{}, slices.Clone(asked)
	persist(ctx, func() bool {
		got, err := ask(objectsOf(open))
		var failed []*subject
		for i, s := range open {
			var answer Answer
			if *errOf(&answer) = err; err == nil {
				answer = got[i]
			}
			if answers[s] = answer; mayPass(*errOf(&answer)) {
				failed = append(failed, s)
			}
		}
		open = failed
		return len(open) > 0
	})
	return answers
}

// doubtAnswers notes one doubt for each kind of error, however many Nodes have it.
func (in *inspection) doubtAnswers(verb string, asked []*subject, errOf func(*subject) error) {
	var kinds []error
	failed := map[error][]*subject{}
	for _, s := range asked {
		if err := errOf(s); err != nil {
			kind := cloudprovider.KindOf(err)
			if failed[kind] = append(failed[kind], s); len(failed[kind]) == 1 {
				kinds = append(kinds, kind)
			}
		}
	}
	for _, kind := range kinds {
		in.doubt(fmt.Errorf("%s the machine of %s: %w", verb, sampleOf(failed[kind]), errOf(failed[kind][0])), failed[kind]...)
	}
}

func sampleOf(subjects []*subject) string {
	if len(subjects) == 1 {
		return "Node " + subjects[0].Node.Name
	}
	return fmt.Sprintf("Node %s and %d more", subjects[0].Node.Name, len(subjects)-1)
}

func (in *inspection) lookUpInstances(ctx context.Context) {
	ctx = in.forLookups(ctx)
	asked := in.where(func(s *subject) bool { return !s.excluded })
	answers := lookUp(ctx, asked, func(nodes []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
		return in.cloud.Capabilities().Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
	}, func(status *cloudprovider.InstanceStatus) *error { return &status.Err })
	for s, status := range answers {
		if status.State == cloudprovider.InstanceUnknown && status.Err == nil {
			status.Err = errors.New("the provider gave no answer")
		}
		s.Instance, s.entry.Instance = status, describeInstance(status)
	}
	in.doubtAnswers("look up", asked, func(s *subject) error { return s.Instance.Err })
	in.doubt(in.wrongCloud(asked))
}

func describeInstance(status cloudprovider.InstanceStatus) Instance {
	switch {
	case status.Err != nil:
		return Instance{State: InstanceUnknown, Detail: status.Err.Error()}
	case status.State != cloudprovider.InstanceGone:
		return Instance{State: InstanceState(status.State.String()), Detail: status.Detail}
	case status.Terminated:
		return Instance{State: InstanceTerminated, Detail: status.Detail}
	}
	return Instance{State: InstanceNotFound, Detail: status.Detail}
}

// wrongCloud returns an error if the answers are those of another account or region.
func (in *inspection) wrongCloud(asked []*subject) error {
	foreign := only(asked, func(s *subject) bool { return s.Instance.State == cloudprovider.InstanceForeign })
	missing := only(asked, func(s *subject) bool { return s.entry.Instance.State == InstanceNotFound })
	readyButMissing := only(missing, (*subject).ready)
	switch {
	case len(asked) == 0 || len(foreign)+len(missing) < len(asked):
		return nil
	case len(readyButMissing) > 0:
		where := in.cloud.Name()
		if in.report.Region != "" {
			where += " in " + in.report.Region
		}
		return fmt.Errorf("%s finds no Node's machine, not even that of the Ready Node %s; "+
			"check the account and region of the cloud credentials",
			where, readyButMissing[0].Node.Name)
	case len(foreign) > 0 && !slices.ContainsFunc(missing, func(s *subject) bool { return s.Node.Spec.ProviderID != "" }):
		// A Node that is sought by name is not found in the wrong region, and never foreign.
		return fmt.Errorf("every Node with a provider ID is foreign to %s, such as %s%s; "+
			"check --cloud-provider, and the region or project in --cloud-config or the environment",
			in.cloud.Name(), foreign[0].Node.Name, inBrackets(foreign[0].Instance.Detail))
	}
	// No Node is Ready, and their machines may well be gone.
	return nil
}

func inBrackets(detail string) string {
	if detail == "" {
		return ""
	}
	return " (" + detail + ")"
}
