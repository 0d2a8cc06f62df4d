package gce_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/volumes"
)

// move attaches or detaches a disk through an engine.
func move(ctx context.Context, engine *volumes.Engine, attach bool, disk, instance gceserver.Link) error {
	if !attach {
		return engine.Detach(ctx, volumes.DetachRequest{Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(instance)})
	}
	_, err := engine.Attach(ctx, volumes.AttachRequest{Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(instance)})
	return err
}

// newEngine returns an engine and a provider that remember nothing.
func (c *cloud) newEngine() *volumes.Engine {
	c.configure(func(*gce.Options) {})
	engine, err := volumes.NewEngine(c.provider, volumes.EngineOptions{WaitForPredecessor: true})
	must(c.t, err)
	return engine
}

func TestASlowOperationIsSettledBeforeItsOppositeEvenAfterARestart(t *testing.T) {
	for _, attach := range []bool{false, true} {
		row(t, fmt.Sprint("attach=", attach), func(t *testing.T, c *cloud) {
			disk, instance := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a")
			if !attach {
				must(t, c.attach(disk, instance, false))
			}
			before := c.Get(disk).Users
			c.Behave(gceserver.Behavior{OperationTime: 70 * time.Second})
			life, cancel := context.WithTimeout(c.ctx, 25*time.Second)
			defer cancel()
			wantError(t, move(life, c.newEngine(), attach, disk, instance), nil, "deadline")

			must(t, move(c.ctx, c.newEngine(), !attach, disk, instance))
			wantSame(t, "holders when it is reported", c.Get(disk).Users, before)
			time.Sleep(time.Hour)
			wantSame(t, "holders later", c.Get(disk).Users, before)
		})
	}
}

func TestTwentyDisksQueueOnOneInstance(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		instance, engine := c.AddInstance(zoneA, "a"), c.newEngine()
		// The queue outlasts the engine's deadline, and the disks are too new to be listed.
		c.Behave(gceserver.Behavior{OperationTime: 12 * time.Second, ListLag: 10 * time.Second})
		c.Inject(gceserver.Fault{Method: "instances.attachDisk", Times: 5, Err: gceserver.ErrNotReady})
		c.Inject(gceserver.Fault{Method: "instances.attachDisk", Times: 2, LoseReply: true})
		var all errgroup.Group
		for i := range 19 {
			disk := c.AddDisk(zoneA, fmt.Sprint("pvc-", i))
			all.Go(func() error {
				if move(c.ctx, engine, true, disk, instance) == nil {
					return nil
				}
				return move(c.ctx, engine, true, disk, instance)
			})
		}
		wantError(t, move(c.ctx, engine, true, gceserver.Zonal(zoneA, "disks", "none"), instance), cloudprovider.ErrNotFound, "none")
		must(t, all.Wait())
		wantSame(t, "disks beside the boot disk", len(c.Get(instance).Disks)-1, 19)
		wantSame(t, "calls, of which five were turned away", len(c.Calls("instances.attachDisk")), 19+5)
	})
}
