// Makes a jobs table as an AdonisJS app's migration does.
//
//   node migrate.mjs <postgres-url> <table>
import { QueueSchemaService } from '@boringnode/queue';
import Knex from 'knex';

const [connection, table] = process.argv.slice(2);
const knex = Knex({ client: 'pg', connection });
await new QueueSchemaService(knex).createJobsTable(table);
await knex.destroy();
