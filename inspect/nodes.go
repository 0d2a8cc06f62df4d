package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// healthController is ccm.NodeHealthController, whose package would link the API server.
const healthController = "node-health-controller"

// finding is a step of the report.
type finding struct {
	Step
	// routine means that it is what every healthy Node has.
	routine bool
}

func newSubject(node *v1.Node) *subject {
	s := &subject{Observation: cloudnode.Observation{Node: node}, entry: Node{
		Name: node.Name, ProviderID: node.Spec.ProviderID, Status: statusOf(node), Instance: Instance{State: InstanceNotAsked},
		StoppedAt:      node.Annotations[cloudnode.StoppedAtAnnotation],
		StoppedBecause: node.Annotations[cloudnode.StoppedBecauseAnnotation],
	}}
	for _, taint := range node.Spec.Taints {
		s.entry.Taints = append(s.entry.Taints, taint.ToString())
	}
	return s
}

// statusOf tells a silent Node from one that says it is not Ready, which kubectl does not.
func statusOf(node *v1.Node) string {
	switch nodes.Readiness(node) {
	case v1.ConditionTrue:
		return "Ready"
	case v1.ConditionFalse:
		return "NotReady"
	default:
		return "Unknown"
	}
}

func (s *subject) ready() bool { return nodes.Readiness(s.Node) == v1.ConditionTrue }

func (s *subject) add(f finding) { s.findings = append(s.findings, f) }

// rank is lowest for what matters most.
func (f finding) rank() int {
	return slices.Index([]bool{f.Differs && f.Action != ActionNone, f.Differs, !f.routine, true}, true)
}

func (s *subject) finish() Node {
	n := s.entry
	n.Taints, n.Routes, n.Steps = orEmpty(n.Taints), orEmpty(n.Routes), []Step{}
	slices.SortStableFunc(s.findings, func(a, b finding) int { return cmp.Compare(a.rank(), b.rank()) })
	for _, f := range s.findings {
		n.Steps = append(n.Steps, f.Step)
	}
	if len(s.findings) > 0 && !s.findings[0].routine {
		n.Differs, n.Why = n.Steps[0].Differs, n.Steps[0].Why
	}
	return n
}

func (in *inspection) planLifecycle(ctx context.Context) error {
	observed := make([]cloudnode.Observation, len(in.nodes))
	for i, s := range in.nodes {
		observed[i] = s.Observation
		observed[i].LeaseUnread = s.silence == nil
	}
	decisions, err := cloudnode.PlanLifecycle(in.cloud.Name(), observed, in.opts.Lifecycle, in.now)
	for i, d := range decisions {
		if d.Action == cloudnode.ActionStop || d.Reason == cloudnode.ReasonStopInFlight {
			d = in.checkStop(ctx, in.nodes[i], d)
		}
		in.nodes[i].add(in.nodes[i].lifecycleStep(d))
	}
	return err
}

// checkStop asks the provider what the controller would ask it before a stop.
func (in *inspection) checkStop(ctx context.Context, s *subject, d cloudnode.Decision) cloudnode.Decision {
	err := fmt.Errorf("the stop is %w: this provider cannot stop machines", cloudprovider.ErrInvalid)
	if power := in.cloud.Capabilities().Power; power != nil {
		err = power.CheckStop(ctx, cloudprovider.StopInstanceRequest{Node: s.Node})
	}
	if errors.Is(err, cloudprovider.ErrInvalid) {
		return cloudnode.Decision{
			Action: cloudnode.ActionHoldStop, Reason: cloudnode.ReasonUnsafeToStop,
			Message: fmt.Sprintf("The Node is silent, but its machine is not stopped: %v", err),
		}
	}
	in.doubt(err, s)
	return d
}

func (s *subject) lifecycleStep(d cloudnode.Decision) finding {
	step := finding{Step: Step{
		Controller: names.CloudNodeLifecycleController, Action: Action(d.Action), Reason: string(d.Reason), Why: d.Message,
	}}
	switch {
	case d.Action == cloudnode.ActionNone && d.Reason == cloudnode.ReasonReady:
		if step.Differs = s.machineIsOff(); step.Differs {
			step.Why = fmt.Sprintf("The machine is %s, but a Ready Node is neither tainted nor deleted", s.fate())
		}
		step.routine = !step.Differs
	case d.Action == cloudnode.ActionDelete:
		// The controller's own words would say that this is happening now.
		step.Why, step.Differs = "The cloud does not find the machine", true
		if d.Reason == cloudnode.ReasonTerminated {
			step.Why = "The cloud saw the machine terminate"
		}
	case d.Action == cloudnode.ActionStop:
		step.Why = "The Node is silent and holds a volume, so its machine would be stopped if the hourly budget allows"
		step.Differs = true
	case d.Reason == cloudnode.ReasonLookupFailed && s.Instance.Err != nil:
		step.Why = "The cloud gave no answer" // Its error is a doubt, and is shown once.
	case d.Reason == cloudnode.ReasonExempt, d.Reason == cloudnode.ReasonMayResume, d.Reason == cloudnode.ReasonControlPlane:
		// These Nodes are meant to stay as they are.
	default:
		step.Differs = d.Action != cloudnode.ActionNone && d.Action != cloudnode.ActionSkip
	}
	return step
}

// machineIsOff does not count a Node that is sought by name, which may be no cloud's.
func (s *subject) machineIsOff() bool {
	gone := s.Instance.State == cloudprovider.InstanceGone && s.Node.Spec.ProviderID != "" && !s.Instance.MayBeForeign
	return gone || s.Instance.State == cloudprovider.InstanceStopped
}

// fate is the machine's state as a sentence has it.
func (s *subject) fate() string {
	if s.entry.Instance.State == InstanceNotFound {
		return "not found"
	}
	return strings.ToLower(string(s.entry.Instance.State))
}

func (in *inspection) evaluateHealth() {
	for _, s := range in.where(func(s *subject) bool { return s.silence != nil }) {
		observed := nodelifecycle.Observation{Now: in.now, Silence: *s.silence, Instance: s.Instance}
		d := nodelifecycle.Evaluate(s.Node, observed, in.opts.Health)
		step := Step{Controller: healthController, Action: Action(d.Action), Why: d.Message}
		step.Differs = d.Action == nodelifecycle.ActionMarkUnknown
		s.add(finding{Step: step, routine: d.Action == nodelifecycle.ActionNone})
	}
}

func (in *inspection) planInitialization(ctx context.Context) {
	capability := in.cloud.Capabilities().Metadata
	if capability == nil {
		return
	}
	ctx = in.forLookups(ctx)
	asked := in.where(func(s *subject) bool {
		return !s.excluded && nodes.Taint(s.Node, cloudproviderapi.TaintExternalCloudProvider) != nil
	})
	answers := lookUp(ctx, asked, func(nodes []*v1.Node) ([]cloudprovider.InstanceMetadata, error) {
		return capability.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: nodes})
	}, func(metadata *cloudprovider.InstanceMetadata) *error { return &metadata.Err })
	for s, metadata := range answers {
		s.add(finding{Step: initializationStep(s.Node, metadata)})
	}
	in.doubtAnswers("describe", asked, func(s *subject) error {
		if err := answers[s].Err; !errors.Is(err, cloudprovider.ErrNotFound) {
			return err
		}
		return nil
	})
}

func initializationStep(node *v1.Node, metadata cloudprovider.InstanceMetadata) Step {
	step := Step{Controller: names.CloudNodeController, Differs: !metadata.Foreign}
	if planned, err := cloudnode.PlanInitialization(node, metadata); err != nil {
		step.Action, step.Why = ActionHoldInitialization, fmt.Sprintf("The Node keeps the uninitialized taint: %v", err)
	} else {
		step.Action = ActionInitialize
		step.Why = fmt.Sprintf("Would set its addresses, labels and provider ID %s", planned.Spec.ProviderID)
	}
	return step
}
