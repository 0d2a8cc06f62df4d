package fake

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// StopEffect is what StopInstance costs a machine. Later releases may add more.
type StopEffect int

const (
	// StopKeeps leaves the machine Stopped, with its data. CheckStop refuses
	// every other effect.
	StopKeeps StopEffect = iota
	// StopWipes leaves the machine Stopped and Wiped, like one with local disks.
	StopWipes
	// StopDestroys leaves the machine Terminated, like one that a group replaces.
	StopDestroys
)

// SetStop changes the OnStop and StopTime of the machine with the given name or
// provider ID.
func (c *Cloud) SetStop(instance string, effect StopEffect, takes time.Duration) {
	c.changeInstance(instance, func(i *Instance) { i.OnStop, i.StopTime = effect, takes })
}

// powerAPI is the Power capability.
type powerAPI struct{ *Cloud }

func (c powerAPI) CheckStop(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	return c.call(ctx, CheckStop, []string{req.Node.Name}, func(e effects) error {
		m, err := c.machineToStop(req.Node, e)
		if err != nil {
			return err
		}
		switch m.current().OnStop {
		case StopKeeps:
			return nil
		case StopWipes:
			return fmt.Errorf("the stop is %w: it would wipe the machine's local disks", cloudprovider.ErrInvalid)
		default:
			return fmt.Errorf("the stop is %w: it would destroy the machine", cloudprovider.ErrInvalid)
		}
	})
}

// StopInstance also stops a machine that CheckStop refuses, as a real cloud would.
func (c powerAPI) StopInstance(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	return c.call(ctx, StopInstance, []string{req.Node.Name}, func(e effects) error {
		m, err := c.machineToStop(req.Node, e)
		if err == nil && m.current().State == Running {
			c.beginStop(m)
		}
		return err
	})
}

func (c powerAPI) machineToStop(node *v1.Node, e effects) (*machine, error) {
	if node.Spec.ProviderID == "" || c.isForeign(node) {
		return nil, fmt.Errorf("the provider ID %q is %w: it must start with fake://",
			node.Spec.ProviderID, cloudprovider.ErrInvalid)
	}
	m := c.instances.byID[node.Spec.ProviderID]
	if m == nil || m.current().State.ended() || e.hides(node.Name) {
		return nil, errNoInstance(node.Name)
	}
	return m, nil
}

// beginStop is called with c.mu held.
func (c powerAPI) beginStop(m *machine) {
	instance := m.current()
	instance.State = Stopping
	c.setInstance(m, instance)
	switch {
	case instance.StopTime == 0:
		c.finishStop(m)
	case instance.StopTime > 0:
		time.AfterFunc(instance.StopTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.finishStop(m)
		})
	}
}

// finishStop is called with c.mu held. It leaves a state that a test has set meanwhile.
func (c powerAPI) finishStop(m *machine) {
	instance := m.current()
	if instance.State != Stopping {
		return
	}
	instance.State = Stopped
	switch instance.OnStop {
	case StopWipes:
		instance.Wiped = true
	case StopDestroys:
		instance.State = Terminated
	}
	c.setInstance(m, instance)
}
