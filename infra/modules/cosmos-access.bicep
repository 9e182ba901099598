// The gateway's role on the registry's container, and on nothing else in the account.
param accountName string
param database string
param container string
param principalId string
param readOnly bool

var dataReader = '00000000-0000-0000-0000-000000000001'
var dataContributor = '00000000-0000-0000-0000-000000000002'

resource account 'Microsoft.DocumentDB/databaseAccounts@2024-05-15' existing = {
  name: accountName
}

// Its name leaves the role out, so that turning readOnly on replaces the assignment and adds none.
resource access 'Microsoft.DocumentDB/databaseAccounts/sqlRoleAssignments@2024-05-15' = {
  parent: account
  name: guid(account.id, principalId, database, container)
  properties: {
    roleDefinitionId: '${account.id}/sqlRoleDefinitions/${readOnly ? dataReader : dataContributor}'
    principalId: principalId
    scope: '${account.id}/dbs/${database}/colls/${container}'
  }
}

output endpoint string = account.properties.documentEndpoint
