package gce_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/volumes"
)

func (c *cloud) checkAccess() error {
	_, err := c.api.Disks.LookupDisks(c.ctx, cloudprovider.LookupDisksRequest{})
	return err
}

func TestTheAccessCheckNamesThePermissionToListOperations(t *testing.T) {
	for _, zone := range []string{zoneA, ""} {
		row(t, "local-zone="+zone, func(t *testing.T, c *cloud) {
			c.configure(func(o *gce.Options) { o.Zone = zone })
			c.AddInstance(zoneB, "a")
			must(t, c.checkAccess())
			c.Behave(gceserver.Behavior{Granted: []string{"compute.instances.list"}})
			wantError(t, c.checkAccess(), cloudprovider.ErrDenied, "compute.zoneOperations.list")
		})
	}
}

func TestOperationsThatCannotBeListedLeaveNoAnswer(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		instance := c.AddInstance(zoneA, "a")
		c.Inject(gceserver.Fault{Method: "operations.list", Times: 1, Err: gceserver.ErrBackend})
		wantError(t, c.lookupDisks(nil, instance).Instances[0].Status.Err, nil, "list operations")
		c.Behave(gceserver.Behavior{Granted: []string{"compute.instances.list"}})
		wantError(t, c.lookupDisks(nil, instance).Instances[0].Status.Err, cloudprovider.ErrDenied, "compute.zoneOperations.list")
	})
}

func TestOperationsAreListedOnlyAfterAStartOrAnUnknownOutcome(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		disk, instance := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a")
		holders := func() []cloudprovider.Attachment {
			return c.lookupDisks([]gceserver.Link{disk}, instance).Disks[0].Attachments
		}
		lists := func() int { return len(c.Calls("operations.list")) }
		c.Behave(gceserver.Behavior{OperationTime: 90 * time.Second})
		for range 3 {
			must(t, c.attach(disk, instance, false))
			wantError(t, c.attach(disk, instance, false), cloudprovider.ErrInUse, "already")
			holders()
			must(t, c.detach(disk, instance))
			holders()
		}
		wantSame(t, "listings after known outcomes", lists(), 1)

		c.Inject(gceserver.Fault{Method: "instances.attachDisk", Times: 1, LoseReply: true})
		wantError(t, c.attach(disk, instance, false), nil, "attach disk")
		for range 89 {
			wantSame(t, "state", holders()[0].State, cloudprovider.AttachmentAttaching)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		wantSame(t, "state", holders()[0].State, cloudprovider.AttachmentAttached)
		settled := lists()
		if settled > 20 {
			t.Errorf("90 lookups took %d listings, want one each five seconds", settled)
		}
		time.Sleep(time.Minute)
		holders()
		wantSame(t, "listings once it is settled", lists(), settled)
	})
}

func TestAnAttacherThatTakesOverAgainSeesWhatAnotherBegan(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		disk, instance := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a")
		c.lookupDisks(nil, instance)
		c.Behave(gceserver.Behavior{OperationTime: time.Minute})
		other := connect(t, c.Server)
		var cancel context.CancelFunc
		other.ctx, cancel = context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		wantError(t, other.attach(disk, instance, false), nil, "is unknown")

		must(t, c.checkAccess())
		wantSame(t, "attachments", len(c.lookupDisks([]gceserver.Link{disk}, instance).Disks[0].Attachments), 1)
	})
}

func TestDisksMoveInAProjectThatMakesFiltersCostly(t *testing.T) {
	for _, collection := range []string{"operations", "disks", "instances"} {
		row(t, collection, func(t *testing.T, c *cloud) {
			c.Behave(gceserver.Behavior{OperationTime: time.Second, Unrelated: map[string]int{collection: 20_000}})
			instance := c.AddInstance(zoneA, "a")
			engine, err := volumes.NewEngine(c.provider, volumes.EngineOptions{})
			must(t, err)
			for i := range 40 {
				disk := c.AddDisk(zoneA, fmt.Sprint("pvc-", i))
				must(t, move(c.ctx, engine, true, disk, instance))
				for range 3 {
					report := c.lookupDisks([]gceserver.Link{disk}, instance)
					must(t, report.Disks[0].Err)
					must(t, report.Instances[0].Status.Err)
				}
			}
		})
	}
}

func TestADiskHasMoreReadersThanItShows(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		disk, engine := c.AddDisk(zoneA, "models"), c.newEngine()
		for i := range 50 {
			must(t, c.attach(disk, c.AddInstance(zoneA, fmt.Sprint("a-", i)), true))
		}
		last := c.AddInstance(zoneA, "z")
		_, err := engine.Attach(c.ctx, volumes.AttachRequest{Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(last), ReadOnly: true})
		must(t, err)
		wantSame(t, "holders that the disk shows", len(c.Get(disk).Users), 50)
		must(t, move(c.ctx, engine, false, disk, last))
		wantSame(t, "disks beside the boot disk", len(c.Get(last).Disks)-1, 0)
	})
}

func TestAThrottledWaitOutlastsTheMinute(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{OperationTime: time.Second})
		c.Inject(gceserver.Fault{Method: "operations.wait", Err: gceserver.ErrRateLimit})
		time.AfterFunc(time.Minute, c.Heal)
		must(t, c.attach(c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a"), false))
	})
}

func TestAVMThatEndsAtItsTimeLimitIsTerminated(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.launch("a")
		c.Expire(vm(node))
		wantSame(t, "Terminated", c.statuses(node)[0].Terminated, true)

		c.Behave(gceserver.Behavior{Granted: []string{"compute.instances.list", "compute.instances.get"}})
		wantSame(t, "without the permission", c.statuses(node)[0], cloudprovider.InstanceStatus{
			State: cloudprovider.InstanceGone, Detail: "not found; grant compute.zoneOperations.list to learn whether it was deleted",
		})
	})
}

func TestTheAttacherRefusesToRunIfItCannotListOperations(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{Granted: []string{"compute.disks.list", "compute.instances.list"}})
		attacher, err := volumes.NewAttachmentController(fake.NewCluster(), c.provider, volumes.AttachmentOptions{AttacherName: "pd.csi.storage.gke.io"})
		must(t, err)
		wantError(t, attacher.Run(c.ctx), cloudprovider.ErrDenied, "compute.zoneOperations.list")
	})
}

func TestComputeEngineDecidesWhetherADiskTakesASecondWriter(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		a, b, engine := c.AddInstance(zoneA, "a"), c.AddInstance(zoneA, "b"), c.newEngine()
		multi, plain := c.Put(gceserver.Zonal(zoneA, "disks", "multi"), gceserver.Resource{MultiWriter: true}), c.AddDisk(zoneA, "plain")
		must(t, move(c.ctx, engine, true, multi, a))
		must(t, move(c.ctx, engine, true, multi, b))
		must(t, move(c.ctx, engine, true, plain, a))
		wantError(t, move(c.ctx, engine, true, plain, b), cloudprovider.ErrInUse, string(a))
		wantSame(t, "holders", [][]gceserver.Link{c.Get(multi).Users, c.Get(plain).Users}, [][]gceserver.Link{{a, b}, {a}})
	})
}
