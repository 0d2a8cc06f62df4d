package aws_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func TestACheckThatIsTurnedOnAgainIsTurnedOffAndItsRouteStays(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, table := a.launchNode(), a.table(owned)
		client := fake.NewCluster(vendorsNode(node, node.PrivateDNSName, cidr)).NewClient()
		a.manage(client)
		time.Sleep(2 * time.Minute)
		a.StopForwarding(node.InterfaceID)
		a.ResetCalls()
		writes := client.RequestCount(fake.Writes()...)

		time.Sleep(20 * time.Minute)
		same(t, "whether the instance forwards", a.Interface(node.InterfaceID).Forwards, true)
		a.wantHolders(cidr, map[string]string{table: node.ID})
		same(t, "source/destination calls", len(a.Calls("ec2:ModifyInstanceAttribute")), 1)
		same(t, "deletes and replacements", len(a.Calls("ec2:DeleteRoute", "ec2:ReplaceRoute")), 0)
		same(t, "writes to the cluster", client.RequestCount(fake.Writes()...), writes)
	})
}

func TestAReadThatLagsBehindOurOwnWriteIsNoCheckTurnedOn(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		a.table(owned)
		a.route(cidr, node)
		a.StopForwarding(node.InterfaceID)
		a.status(nodeOf(node))
		time.Sleep(2 * time.Minute)
		same(t, "routes by the early read", describeRoutes(a.listed()), []string{cidr + " " + node.ID})

		a.status(nodeOf(node))
		a.ResetCalls()
		same(t, "routes by a later read", describeRoutes(a.listed()), []string{cidr + " " + node.ID + " partial"})
		a.wantCalls(map[string]int{"ec2:DescribeRouteTables": 1})
	})
}

func TestThePrimaryInterfacesCheckSaysNothingOfARouteToAnother(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		second := a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: node.ID, DeviceIndex: 1, Forwards: true})
		a.table(owned, awsserver.Route{Destination: cidr, InterfaceID: second})
		same(t, "routes", describeRoutes(a.listed()), []string{cidr + " " + node.ID})
	})
}
