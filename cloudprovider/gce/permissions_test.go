package gce_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/teardown"
)

func TestEachRoleIsExactlyWhatItsCallsNeed(t *testing.T) {
	missing := gceserver.Zonal(zoneA, "disks", "none")
	for role, work := range map[string]func(*cloud){
		"controller": func(c *cloud) {
			node := c.launch("a")
			c.metadata(node)
			c.route(node, podCIDR)
			c.route(node, podCIDR)
			must(c.t, c.deleteRoute(c.listed()[0]))
			c.Remove(vm(node))
			wantSame(c.t, "terminated", c.statuses(node)[0].Terminated, true)
		},
		"volumes": func(c *cloud) {
			disk, instance := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a")
			must(c.t, c.checkAccess())
			for _, readOnly := range []bool{false, true} {
				must(c.t, c.attach(disk, instance, readOnly))
				c.lookupDisks([]gceserver.Link{disk, missing}, instance)
				must(c.t, c.detach(disk, instance))
			}
		},
		"power": func(c *cloud) {
			c.configure(func(*gce.Options) {})
			node := c.launch("a")
			must(c.t, c.checkStop(node))
			must(c.t, c.stop(node))
		},
		"inspect": func(c *cloud) {
			c.listed()
			c.statuses(newNode("gone", "gce://shop/us-central1-a/gone"))
			c.disk(missing)
		},
		"teardown": func(c *cloud) {
			c.seedRarities(c.SeedWorld())
			c.configure(func(o *gce.Options) { o.Project, o.Network = gceserver.ProjectNumber, "" })
			c.Behave(gceserver.Behavior{OperationTime: time.Second})
			_, err := c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteData: true}})
			must(c.t, err)
		},
	} {
		row(t, role, func(t *testing.T, c *cloud) {
			raw, err := os.ReadFile(filepath.Join("..", "..", "deploy", "gce", role+"-role.yaml"))
			must(t, err)
			var file struct {
				Title, Description, Stage string
				IncludedPermissions       []string
			}
			must(t, yaml.UnmarshalStrict(raw, &file))
			c.configure(func(o *gce.Options) { o.Project = gceserver.ProjectNumber })
			work(c)
			wantSame(t, "permissions", file.IncludedPermissions, c.Permissions())
		})
	}
}
